---
- name: Stop everything, until the next deploy
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml
      vars: {stops_lanes: true}

    - name: No tunnel runs
      ansible.builtin.include_role: {name: tunnel, tasks_from: stop}

    - name: The gateway and the lanes are stopped
      lobes_host: {step: down, dir: "{{ plan.dir }}"}
