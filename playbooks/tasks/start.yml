---
- name: The gateway runs
  ansible.builtin.import_role: {name: gateway}

- name: The lanes run
  ansible.builtin.import_role: {name: lanes}
  vars:
    lanes_to_start: "{{ gateway_opened.lanes }}"
    lanes_heads: "{{ gateway_opened.heads }}"
