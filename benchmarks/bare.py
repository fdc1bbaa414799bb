"""The floor under the gateway's cost: aiohttp's server and lobes' own client, with no key, routing, usage or log.

python -m benchmarks.bare PORT ENGINE_URL
"""

import asyncio
import sys

import uvloop
from aiohttp import web

from lobes_contract.catalog import GatewaySettings
from lobes_gateway.http.client import Client

JSON = {"Content-Type": "application/json"}


async def serve(port: int, engine: str) -> None:
    client, settings = Client(), GatewaySettings()

    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        reply = await client.post(
            engine + request.path, list(JSON.items()), (await request.content.read(),), settings, request.method
        )
        try:
            if (body := reply.arrived()) is not None:
                return web.Response(body=body, headers=JSON)
            response = web.StreamResponse()
            await response.prepare(request)
            while piece := await reply.read_some():
                await response.write(piece)
            return response
        finally:
            reply.close()

    listener = await asyncio.get_running_loop().create_server(
        web.Server(relay, access_log=None), "127.0.0.1", port, backlog=1024
    )
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), sys.argv[2]))
