---
- name: The host is as it was
  block:
    - name: What was not verified is stopped, and the earlier keys are staged
      lobes_host: {step: abandon, dir: "{{ plan.dir }}", release: "{{ release }}"}
      register: abandoned

    - name: The previous release runs again
      when: abandoned.previous is not none
      block:
        - name: The steps that follow restore the previous release
          ansible.builtin.set_fact:
            release: "{{ abandoned.previous }}"

        - name: The previous release is started
          ansible.builtin.import_tasks: start.yml

        - name: Its routes are back
          ansible.builtin.import_tasks: finish.yml
  always:
    - name: Other runs may change the hosts
      lobes_host: {step: unlock, dir: "{{ hostvars[item].plan.dir }}"}
      delegate_to: "{{ item }}"
      loop: "{{ groups.pending }}"
      ignore_unreachable: true

- name: The rollout stops here
  ansible.builtin.fail:
    msg: >-
      The rollout stopped.
      {{ 'This host was rolled back to its previous release.' if abandoned.previous else 'The lanes that were verified keep running.' }}
      Hosts already changed: {{ changed_hosts | join(', ') or 'none' }}.
      {{ 'They keep their new keys and their old routes until you deploy again, or run `lobesctl rollback` on them.' if changed_hosts else '' }}
  vars:
    changed_hosts: "{{ ansible_play_hosts_all[: ansible_play_hosts_all.index(ansible_play_batch[0])] }}"
