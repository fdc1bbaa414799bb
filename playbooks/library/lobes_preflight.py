"""An Ansible module that fails with every reason why this host cannot run its plan. It changes nothing."""

from ansible.module_utils.agent.preflight import problems
from ansible.module_utils.agent.survey import needs_of, survey
from ansible.module_utils.basic import AnsibleModule


def main() -> None:
    module = AnsibleModule(
        argument_spec={"plan": {"type": "dict", "required": True}, "can_join": {"type": "bool", "required": True}},
        supports_check_mode=True,
    )
    needs = needs_of(module.params["plan"])
    mendable = {"docker", "join"} if module.params["can_join"] else {"docker"}
    if found := problems(needs, survey(needs), promised=mendable if module.check_mode else ()):
        module.fail_json(msg="\n".join(found))
    module.exit_json(changed=False)


if __name__ == "__main__":
    main()
