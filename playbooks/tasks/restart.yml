---
- name: The lane starts from the release that the host runs
  ansible.builtin.set_fact:
    release: "{{ foreseen.release }}"

- name: The new instance answers, or is withdrawn
  block:
    - name: It is started and verified
      ansible.builtin.import_role: {name: lanes}
      vars:
        lanes_to_start: ["{{ target }}"]
  rescue:
    - name: The instance that failed is stopped
      lobes_host: {step: give_up_restart, dir: "{{ plan.dir }}"}

    - name: The run stops here
      ansible.builtin.fail:
        msg: >-
          The new instance did not come up, so no other replica is restarted. If the old one had to stop first, the
          keeper goes on trying.
