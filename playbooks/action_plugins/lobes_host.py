"""Sends the agent along with each call of the module of the same name."""

import base64
from typing import Any

from ansible.plugins.action import ActionBase

from lobesctl.agent_zip import agent_zip


class ActionModule(ActionBase):
    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        # Despite their underscores, these two are what Ansible's guide to action plugins says to use.
        arguments = {**self._task.args, "agent": base64.b64encode(agent_zip()).decode()}
        return self._execute_module(module_args=arguments, task_vars=task_vars)
