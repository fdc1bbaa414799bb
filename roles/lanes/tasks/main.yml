---
- name: A lane that has workers on other hosts is drained and stopped before they change
  lobes_host: {step: make_room, dir: "{{ plan.dir }}", release: "{{ release }}", lane: "{{ item }}"}
  loop: "{{ lanes_heads | default([]) }}"

# vLLM sizes its cache from the memory that is free at that instant, so lanes never start together.
- name: Each lane is verified before the next starts
  ansible.builtin.include_tasks: lane.yml
  loop: "{{ lanes_to_start | reject('in', lanes_heads | default([])) }}"
  loop_control:
    loop_var: lanes_name

- name: A lane that has workers starts after them
  ansible.builtin.include_tasks: lane.yml
  loop: "{{ lanes_heads | default([]) }}"
  loop_control:
    loop_var: lanes_name
