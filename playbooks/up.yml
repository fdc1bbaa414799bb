---
# ansible-playbook playbooks/up.yml -l thor -e targets=worker,embedder [-e stop=true]
- name: Start or stop single lanes
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml

    - name: The lanes are as asked
      block:
        - name: The host is locked meanwhile
          ansible.builtin.import_tasks: tasks/lock.yml
          when: plan.deployed

        - name: The lane is {{ 'stopped' if stop | default(false) | bool else 'wanted' }}
          lobes_host:
            step: switch
            dir: "{{ plan.dir }}"
            lane: "{{ item }}"
            up: "{{ not stop | default(false) | bool }}"
          loop: "{{ plan.lanes | select('in', targets | split(',')) }}"
          register: switched

        - name: The wanted lanes run
          ansible.builtin.include_tasks: tasks/up.yml
          when: lanes_to_start | length > 0 and not ansible_check_mode
          vars:
            lanes_to_start: "{{ switched.results | selectattr('start') | map(attribute='item') }}"
      always:
        - name: The lock is given back
          ansible.builtin.import_tasks: tasks/unlock.yml
