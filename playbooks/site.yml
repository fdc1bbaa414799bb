---
- name: Compare each host with the inventory
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host knows what it has to change
      ansible.builtin.import_tasks: tasks/compare.yml

- name: Roll the changes out
  import_playbook: rollout.yml
