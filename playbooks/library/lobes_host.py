"""An Ansible module that runs one step of the agent on a host. agent/steps.py lists the steps."""

from ansible.module_utils.agent.manifest import StepFailed
from ansible.module_utils.agent.steps import STEPS, run_step
from ansible.module_utils.basic import AnsibleModule


def main() -> None:
    module = AnsibleModule(
        argument_spec={
            "step": {"type": "str", "required": True, "choices": list(STEPS)},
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
    try:
        result = run_step(module.params["step"], module.params["dir"], {**module.params, "check": module.check_mode})
    except (StepFailed, OSError) as failure:
        module.fail_json(msg=str(failure))
    for warning in result.pop("warnings", []):
        module.warn(warning)
    module.exit_json(**result)


if __name__ == "__main__":
    main()
