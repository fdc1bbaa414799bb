---
# vLLM sizes its cache from the memory that is free at that instant, so lanes never start together.
- name: Each lane is verified before the next starts
  ansible.builtin.include_tasks: lane.yml
  loop: "{{ lanes_to_start }}"
  loop_control:
    loop_var: lanes_name
