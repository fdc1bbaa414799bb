---
- name: Destroy the test hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: The hosts, their network and their images are gone
      ansible.builtin.command: docker {{ item }}
      loop:
        - rm --force --volumes lobes-test-spark lobes-test-thor lobes-test-orin
        - network rm lobes-test
        - image rm lobes-test-host lobes-test-engine lobes-test-debian lobes-test-python
      register: removed
      changed_when: removed.stdout | length > 0
      failed_when: removed.rc != 0 and removed.stderr is not search('(?i)no such|not found')

    - name: Their inventory and keys are gone
      ansible.builtin.file:
        path: "{{ molecule_ephemeral_directory }}/{{ item }}"
        state: absent
      loop: [testbed, inventory/hosts.yml, inventory/.secrets]
