"""The demo's spoken exchange, over /v1/realtime."""

import asyncio
import base64
from dataclasses import dataclass

import aiohttp

from agent.verify import ANSWER_SECONDS
from lobesctl.errors import Failure

RATE = 24000


@dataclass
class Exchange:
    heard: str = ""
    said: str = ""
    audio: bytes = b""


async def talk(origin: str, key: str | None, question: bytes) -> Exchange:
    """Send the question's PCM as a push-to-talk client does, and gather the reply."""
    url = f"{origin}/v1/realtime?model=cortex"
    headers = {"X-Lobes-Override": "true"} | ({"Authorization": f"Bearer {key}"} if key else {})
    listening = {"turn_detection": None, "transcription": {"language": "en"}}
    settings = {"type": "realtime", "temperature": 0, "max_output_tokens": 32, "audio": {"input": listening}}
    try:
        async with (
            asyncio.timeout(ANSWER_SECONDS),
            aiohttp.ClientSession(headers=headers) as client,
            client.ws_connect(url) as socket,
        ):
            await socket.send_json({"type": "session.update", "session": settings})
            await socket.send_json({"type": "input_audio_buffer.append", "audio": base64.b64encode(question).decode()})
            await socket.send_json({"type": "input_audio_buffer.commit"})
            await socket.send_json({"type": "response.create"})
            return await _reply(socket)
    except (aiohttp.ClientError, OSError) as fault:
        raise Failure(f"{url} gave no reply: {str(fault) or 'it took too long'}. See `lobesctl logs`.") from None


async def _reply(socket: aiohttp.ClientWebSocketResponse) -> Exchange:
    exchange = Exchange()
    async for message in socket:
        match message.json():
            case {"type": "conversation.item.input_audio_transcription.completed", "transcript": text}:
                exchange.heard = text
            case {"type": "response.output_audio_transcript.delta", "delta": text}:
                exchange.said += text
            case {"type": "response.output_audio.delta", "delta": audio}:
                exchange.audio += base64.b64decode(audio)
            case {"type": "error", "error": {"message": text}}:
                raise Failure(text)
            case {"type": "response.done"}:
                return exchange
    raise ConnectionError("the session ended")
