---
# ansible-playbook playbooks/up.yml -l thor -e targets=worker,embedder [-e stop=true]
- name: Start or stop single lanes
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml

    - name: The lane is {{ 'stopped' if stop | default(false) | bool else 'wanted' }}
      lobes_host:
        step: switch
        dir: "{{ plan.dir }}"
        lane: "{{ item }}"
        up: "{{ not stop | default(false) | bool }}"
      loop: "{{ plan.lanes | select('in', targets | split(',')) }}"
      register: switched

    - name: The wanted lanes run
      when: lanes_to_start | length > 0 and not ansible_check_mode
      vars:
        lanes_to_start: "{{ switched.results | selectattr('start') | map(attribute='item') }}"
      block:
        - name: They start from the release that the host runs
          ansible.builtin.set_fact:
            release: "{{ switched.results | selectattr('start') | map(attribute='release') | first }}"

        - name: They are started and verified
          ansible.builtin.include_role: {name: lanes}
