---
- name: Compare each host with its previous release
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host has its plan
      ansible.builtin.import_tasks: tasks/locate.yml

    - name: There is a verified release to return to
      lobes_host: {step: recall, dir: "{{ plan.dir }}"}
      register: recalled

    - name: Each host knows what it has to change
      ansible.builtin.import_tasks: tasks/compare.yml
      vars:
        stored: "{{ dict(ansible_play_hosts | zip(ansible_play_hosts | map('extract', hostvars, ['recalled', 'wanted']))) }}"

- name: Roll the previous release out
  import_playbook: rollout.yml
