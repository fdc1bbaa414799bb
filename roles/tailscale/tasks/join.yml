---
- name: A real run would join the tailnet
  ansible.builtin.debug:
    msg: "{{ tailscale_up | join(' ') }}"
  changed_when: true
  when: ansible_check_mode

- name: The host has joined the tailnet
  when: not ansible_check_mode
  block:
    - name: Tailscale has taken the auth key
      become: true
      ansible.builtin.command:
        argv: "{{ tailscale_up }}"
        stdin: "{{ lobes_tailscale_auth_key }}"
      register: tailscale_joined
      changed_when: true
      no_log: true
  rescue:
    - name: Tailscale's refusal is shown, without the key
      ansible.builtin.fail:
        msg: >-
          `tailscale up` failed:
          {{ (tailscale_joined.stderr | default(tailscale_joined.msg)) | replace(lobes_tailscale_auth_key | trim, '***') }}
          An auth key expires, and may be good for one host only. Set a new, reusable one in lobes_tailscale_auth_key.
