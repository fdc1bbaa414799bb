---
# ansible-playbook playbooks/restart.yml -e target=cortex
- name: Restart a lane, one replica at a time
  hosts: lobes
  gather_facts: false
  serial: 1
  max_fail_percentage: 0
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml

    - name: The host's replica is new
      when: target in plan.lanes
      block:
        - name: The host is locked meanwhile
          ansible.builtin.import_tasks: tasks/lock.yml
          when: plan.deployed

        - name: The operator knows what clients will notice
          lobes_host: {step: foresee_restart, dir: "{{ plan.dir }}", lane: "{{ target }}"}
          register: foreseen

        - name: A new instance answers
          ansible.builtin.include_tasks: tasks/restart.yml
          when: foreseen.release is defined and not ansible_check_mode
      always:
        - name: The lock is given back
          ansible.builtin.import_tasks: tasks/unlock.yml
