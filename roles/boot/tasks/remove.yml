---
- name: It is known whether there is a boot unit
  ansible.builtin.stat:
    path: /etc/systemd/system/{{ plan.project }}.service
  register: boot_installed

- name: The boot unit is gone
  when: boot_installed.stat.exists
  become: true
  block:
    - name: The boot unit is disabled
      ansible.builtin.systemd_service:
        name: "{{ plan.project }}"
        enabled: false
        state: "{{ boot_unit_state | default(omit) }}"  # stopping the unit stops the lanes

    - name: The boot unit is removed
      ansible.builtin.file:
        path: "{{ boot_installed.stat.path }}"
        state: absent
