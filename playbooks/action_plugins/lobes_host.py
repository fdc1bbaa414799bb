"""Sends the agent along with each call of the module of the same name, and says which run is calling."""

import base64
from dataclasses import asdict
from typing import Any

from ansible.plugins.action import ActionBase

from contract.lease import Holder
from lobesctl import holder
from lobesctl.agent_zip import agent_zip


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        sent = {"agent": base64.b64encode(agent_zip()).decode(), "holder": asdict(holder.this_run())}

        def call(**more: object) -> dict[str, Any]:
            # Despite their underscores, these two are what Ansible's guide to action plugins says to use.
            return self._execute_module(module_args={**self._task.args, **sent, **more}, task_vars=task_vars)

        result = call()
        if (held_by := result.get("held_by")) and holder.has_died(Holder(**held_by)):
            return call(dead=held_by)
        return result
