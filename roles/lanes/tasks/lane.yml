---
- name: There is memory and a port for {{ lanes_name }}
  lobes_host: {step: make_room, dir: "{{ plan.dir }}", release: "{{ release }}", lane: "{{ lanes_name }}"}

- name: The page cache is empty, since the GPU shares that memory
  ansible.builtin.shell: sync && echo 3 > /proc/sys/vm/drop_caches
  become: true
  changed_when: true
  when: plan.drop_caches

- name: The engine is healthy for {{ lanes_name }}
  lobes_host: {step: start, dir: "{{ plan.dir }}", release: "{{ release }}", lane: "{{ lanes_name }}"}

- name: The lane is verified, and takes over
  ansible.builtin.import_role: {name: verify}
  vars:
    verify_lane: "{{ lanes_name }}"
