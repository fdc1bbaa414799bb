---
- name: The host's card, Docker or Python, folders, disk, ports and tailnet are compared with its plan
  lobes_host:
    step: preflight
    dir: "{{ plan.dir }}"
    plan: "{{ plan }}"
    can_join: "{{ lobes_tailscale_auth_key | default('', true) | length > 0 }}"
  register: preflight_found

- name: Nothing stands in the way
  ansible.builtin.fail:
    msg: "{{ preflight_found.problems | join('\n') }}"
  when: preflight_found.problems | length > 0
