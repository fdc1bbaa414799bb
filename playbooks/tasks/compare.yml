---
# Gives each host its `plan`, and sorts the reachable ones into the groups `pending` and `settled`.
# Those in maintenance go to `resting`, and are not dialled.
- name: The inventory has a valid plan
  lobes_plan:
    pack: true
    whole: true
    stored: "{{ stored | default({}) }}"
  run_once: true
  register: planned

- name: Hosts in maintenance are set aside
  ansible.builtin.group_by: {key: resting}
  changed_when: false
  when: inventory_hostname in planned.resting

- name: They stay out of the rollout
  ansible.builtin.meta: end_host
  when: inventory_hostname in planned.resting

- name: The host runs its release
  lobes_host:
    step: inspect
    dir: "{{ planned.hosts[inventory_hostname].dir }}"
    wanted: "{{ planned.hosts[inventory_hostname].wanted }}"
    texts: "{{ planned.hosts[inventory_hostname].texts }}"
    hashes: "{{ planned.hosts[inventory_hostname].hashes }}"
    secrets: "{{ planned.hosts[inventory_hostname].secrets }}"
  check_mode: true
  register: found

- name: The controller knows who holds which keys
  lobes_members:
  run_once: true

- name: The host has its plan
  ansible.builtin.set_fact:
    plan: "{{ planned.hosts[inventory_hostname] | combine(found.host, {'secrets': none, 'texts': none, 'hashes': none, 'member': none}) }}"
    release: "{{ planned.hosts[inventory_hostname].wanted.id }}"
    present: "{{ ansible_play_hosts }}"
    absent: "{{ ansible_play_hosts_all | difference(ansible_play_hosts + planned.resting) }}"

- name: Unchanged and unreachable hosts stay out of the rollout
  ansible.builtin.group_by:
    key: "{{ 'pending' if plan.pending else 'settled' }}"
  changed_when: false
