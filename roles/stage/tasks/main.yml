---
- name: The release's sources and keys are on the host
  ansible.builtin.copy:
    src: "{{ plan.archive }}"
    dest: "{{ plan.dir }}/releases/incoming/"
    mode: "0600"
    directory_mode: "0700"
  diff: false  # it holds the keys

- name: The release's configuration is on the host
  ansible.builtin.import_role: {name: render}
  vars:
    render_into: "{{ plan.dir }}/releases/incoming"
    render_services: "{{ plan.templates.services }}"
    render_catalog: "{{ plan.templates.catalog }}"

- name: The release is stored
  lobes_host: {step: unpack, dir: "{{ plan.dir }}", release: "{{ release }}"}
  register: stage_unpacked

- name: The host has what the release runs on
  lobes_host: {step: fetch, dir: "{{ plan.dir }}", release: "{{ release }}", item: "{{ item }}"}
  loop: "{{ stage_unpacked.missing | default([]) }}"
  loop_control:
    break_when: stage_fetched is failed
  register: stage_fetched
