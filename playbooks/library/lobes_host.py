"""An Ansible module that runs one step of the agent on a host. agent/steps.py lists the steps."""

import base64
import sys
import tempfile

from ansible.module_utils.basic import AnsibleModule


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "step": {"type": "str", "required": True},
            "agent": {"type": "str", "required": True, "no_log": True},  # no secret, but 100 KB of base64
            "plan": {"type": "dict"},
            "can_join": {"type": "bool"},
            "holder": {"type": "dict", "required": True},
            "dead": {"type": "dict"},
            "hashes": {"type": "dict"},
            "dir": {"type": "str", "required": True},
            "release": {"type": "str"},
            "lane": {"type": "str"},
            "item": {"type": "str"},
            "up": {"type": "bool"},
            "wanted": {"type": "dict"},
            "texts": {"type": "dict"},
            "secrets": {"type": "dict", "no_log": True},  # only hashes, but a weak key could be guessed from one
            "present": {"type": "list", "elements": "str", "default": []},
            "absent": {"type": "list", "elements": "str", "default": []},
        },
        supports_check_mode=True,
    )
    with tempfile.NamedTemporaryFile() as agent:
        agent.write(base64.b64decode(module.params["agent"]))
        agent.flush()
        sys.path.insert(0, agent.name)
        from agent.steps import run_step

        result = run_step({**module.params, "check": module.check_mode})
    if result.get("failed"):
        module.fail_json(**result)
    for warning in result.pop("warnings", []):
        module.warn(warning)
    module.exit_json(**result)


if __name__ == "__main__":
    main()
