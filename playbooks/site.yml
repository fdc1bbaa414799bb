---
- name: Compare each host with the inventory
  hosts: lobes
  gather_facts: false
  tasks:
    - name: Each host knows what it has to change
      ansible.builtin.import_tasks: tasks/compare.yml

- name: Roll the changes out
  import_playbook: rollout.yml

- name: Stop the hosts in maintenance, now that nobody routes to them
  hosts: resting
  gather_facts: false
  tasks:
    - name: The host is stopped, if it is well enough for that
      block:
        - name: It is known whether the host is on
          lobes_host: {step: locate, dir: "{{ planned.hosts[inventory_hostname].dir }}"}
          register: found
          ignore_unreachable: true

        - name: The operator knows of one that is off
          ansible.builtin.debug:
            msg: In maintenance, and out of reach. Unless a deploy has stopped it, it serves with its old keys when it is on.
          when: found is unreachable

        - name: One that is off is left alone
          ansible.builtin.meta: end_host
          when: found is unreachable

        - name: The host has its plan
          ansible.builtin.set_fact:
            plan: "{{ planned.hosts[inventory_hostname] | combine(found.host) }}"

        - name: The host is stopped
          ansible.builtin.import_tasks: tasks/down.yml

        - name: The operator knows whom that affects
          ansible.builtin.debug:
            msg: >-
              Clients that dial {{ plan.origin }} need another gateway while it is in maintenance.{{
              ' Deploy to %s too, or they go on routing to it.' % outside | join(', ') if outside else '' }}
          vars:
            outside: "{{ groups.lobes | difference(groups.pending | default([]) + groups.settled | default([]) + planned.resting) }}"
          when: stopped is changed  # noqa: no-handler
      rescue:
        - name: The operator knows of one that is broken
          ansible.builtin.debug:
            msg: In maintenance, and it cannot be stopped. Unless a deploy has done that, it may serve with its old keys.
