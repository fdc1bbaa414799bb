"""Notes on the controller which keys the play's hosts are sent, or with `forget` drops the notes of hosts that left.

It follows `lobes_plan` and the step `inspect`.
"""

from pathlib import Path
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.vars import transform_to_native_types

from lobesctl.members import forget, remember


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        planned, hosts = task_vars["planned"], task_vars["ansible_play_hosts"]
        if self._task.check_mode or any(task_vars["hostvars"][name]["found"]["host"]["conflicts"] for name in hosts):
            return {"changed": False}
        folder, sent = (
            Path(planned["folder"]),
            {name: member for name in hosts if (member := planned["hosts"][name]["member"])},
        )
        try:
            if gone := self._task.args.get("forget"):
                forget(folder, transform_to_native_types(gone))
            else:
                remember(folder, transform_to_native_types(sent))
        except OSError as error:
            self._display.warning(f"a host that leaves the inventory will go unnoticed, since no note is kept: {error}")
        return {"changed": False}
