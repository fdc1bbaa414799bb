---
- name: Remove what lobes fetched and no kept release needs
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml

    - name: The host is pruned
      when: plan.deployed
      block:
        - name: The host is locked, so that no deploy is fetching meanwhile
          ansible.builtin.import_tasks: tasks/lock.yml

        - name: No unused image, virtualenv or weights are left
          lobes_host: {step: prune, dir: "{{ plan.dir }}"}
      always:
        - name: The lock is given back
          ansible.builtin.import_tasks: tasks/unlock.yml
