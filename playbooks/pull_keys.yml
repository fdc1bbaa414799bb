---
# For `lobesctl keys pull`, which names a private folder as `into`.
- name: Fetch the keys that each host holds
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml

    - name: The controller has a copy of the host's keys
      ansible.builtin.fetch:
        src: "{{ plan.dir }}/config/keys.json"
        dest: "{{ into }}/{{ inventory_hostname }}.json"
        flat: true
        fail_on_missing: false
      no_log: true
