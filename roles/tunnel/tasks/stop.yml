---
- name: The tunnel's container is gone
  ansible.builtin.command:
    argv: "{{ tunnel_compose + ['down'] }}"
    removes: "{{ tunnel_dir }}/compose.yml"
  register: tunnel_down
  # A host without Docker has no container to remove.
  failed_when: tunnel_down.rc not in [0, 2]

- name: The tunnel's token is gone
  ansible.builtin.file:
    path: "{{ tunnel_dir }}"
    state: absent
