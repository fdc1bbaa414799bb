---
- name: Cloudflare's answer to the tunnel is known
  ansible.builtin.command:
    argv: "{{ tunnel_compose + ['up', '--wait', '--wait-timeout', '90'] }}"
  register: tunnel_up
  changed_when: "'Started' in tunnel_up.stderr"
  failed_when: false

- name: A tunnel that did not connect is removed
  when: tunnel_up.rc != 0
  block:
    - name: The tunnel's last log lines are known
      ansible.builtin.command:
        argv: "{{ tunnel_compose + ['logs', '--tail', '20', '--no-log-prefix'] }}"
      register: tunnel_log
      changed_when: false
      failed_when: false

    - name: No tunnel is left to restart for ever
      ansible.builtin.import_tasks: stop.yml

    - name: The cause is shown
      ansible.builtin.fail:
        msg: |-
          The tunnel did not connect. It needs Docker, a valid lobes_tunnel_token, and a way out on port 7844.
          {{ tunnel_log.stdout or tunnel_up.stderr or tunnel_up.msg }}
