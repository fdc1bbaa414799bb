---
- name: The host starts lobes at boot
  when: plan.boot
  become: true
  block:
    - name: The boot unit is installed
      ansible.builtin.template:
        src: lobes.service.j2
        dest: /etc/systemd/system/{{ plan.project }}.service
        mode: "0644"
      register: boot_unit

    # Started too, so that a shutdown stops the lanes cleanly.
    - name: The boot unit is enabled
      ansible.builtin.systemd_service:
        name: "{{ plan.project }}"
        enabled: true
        state: started
        daemon_reload: "{{ boot_unit is changed }}"  # a reload can take the GPU from running containers

- name: The host starts nothing at boot
  ansible.builtin.import_tasks: remove.yml
  when: not plan.boot
