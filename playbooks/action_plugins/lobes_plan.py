"""Calls the planner on the controller, once for the whole `lobes` group, whatever hosts the play is limited to."""

from pathlib import Path
from typing import Any

from ansible import constants
from ansible.plugins.action import ActionBase
from ansible.utils.vars import transform_to_native_types

from lobesctl import playbook_inputs
from lobesctl.batches import refuse_mismatches
from lobesctl.errors import Failure
from lobesctl.fleet import Fleet
from lobesctl.inventory import Inventory, group_variables


class ActionModule(ActionBase):
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: Any = None) -> dict[str, Any]:
        _, args = self.validate_argument_spec(
            {
                "out": {"type": "path"},  # render into this folder
                "pack": {"type": "bool", "default": False},  # render into archives for a rollout
                "whole": {"type": "bool", "default": False},  # refuse a run on only some hosts of a lane
                "stored": {"type": "dict", "default": {}},  # for a rollback: each host's release, in place of a new one
            }
        )
        sources = tuple(map(str, task_vars["ansible_inventory_sources"]))
        save = not self._task.check_mode
        try:
            hosts = group_variables(task_vars["groups"], task_vars["hostvars"], sources)
            inventory = Inventory(sources=sources, hosts=hosts, selected=tuple(task_vars["ansible_play_hosts"]))
            fleet = Fleet(inventory, retiring=task_vars.get("retiring"))
            if args["out"]:
                return {"changed": save and playbook_inputs.render_folders(fleet, Path(args["out"]))}
            if args["whole"]:
                playbook_inputs.refuse_halves(fleet)
            plans = playbook_inputs.describe(fleet)
            if args["pack"]:
                stored = transform_to_native_types(args["stored"])
                refuse_mismatches(stored)
                playbook_inputs.refuse_shared_folders(fleet)
                packed = playbook_inputs.pack(fleet, Path(constants.DEFAULT_LOCAL_TMP), stored, save_keys=save)
                plans = {name: plan | packed.get(name, {}) for name, plan in plans.items()}
                for warning in () if task_vars.get("retiring") else fleet.warnings:
                    self._display.warning(warning)
        except Failure as failure:
            return {"failed": True, "msg": str(failure)}
        return {
            "changed": False,
            "hosts": plans,
            "resting": [name for name, host in fleet.plan.hosts.items() if host.settings.maintenance],
            "folder": str(inventory.folder),
            "harmless": [name for name in fleet.departed if not fleet.opened_by(name)],
        }
