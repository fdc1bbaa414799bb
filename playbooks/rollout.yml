---
# The steps that site.yml and rollback.yml share. docs/fleet.md explains them.
- name: Stage, while nothing that serves changes
  hosts: pending
  gather_facts: false
  any_errors_fatal: true
  pre_tasks:
    - name: This controller has the keys of the mesh
      ansible.builtin.fail:
        msg: >-
          The host holds another value for {{ plan.conflicts | join(', ') }} than this controller generated, and
          replacing it would cut the mesh off. Run `lobesctl keys pull`, then deploy again.
      when: plan.conflicts | length > 0

    - name: A lane that starts on several hosts has them all
      ansible.builtin.fail:
        msg: >-
          This host has to start a lane together with {{ plan.needed | select('in', absent) | join(', ') }}, which
          cannot be reached. Nothing was changed. Try again later, or leave out {{ plan.tied | join(', ') }} with -l.
      when: plan.needed | select('in', absent) | length > 0

    - name: The operator knows what will change
      ansible.builtin.debug:
        msg: "{{ ['To do: ' ~ plan.notes | join(', ') ~ '.'] + plan.away + (busy if plan.changing else []) }}"
      vars:
        busy: ["{{ plan.changing }} holds the lock on this host."]
  tasks:
    - name: The host is ready for the release
      block:
        - name: The host is locked until the rollout ends
          ansible.builtin.import_tasks: tasks/lock.yml

        - name: The host allows what needs root
          ansible.builtin.include_role: {name: sudo}
          when: (plan.boot or plan.drop_caches) and not ansible_check_mode

        - name: The host has Docker
          ansible.builtin.include_role: {name: docker}
          when: plan.runtime == 'docker'

        - name: The host is on the tailnet
          ansible.builtin.include_role: {name: tailscale}
          when: plan.tailscale

        - name: The host can run its plan
          ansible.builtin.import_role: {name: preflight}

        - name: The host has the release's files, images and weights
          ansible.builtin.import_role: {name: stage}
          when: not ansible_check_mode

        - name: The host starts lobes at boot, if it should
          ansible.builtin.import_role: {name: boot}
          when: not ansible_check_mode

        - name: The lock is kept for the next steps
          ansible.builtin.set_fact: {staged: true}
      always:
        - name: A run that stops here holds no lock
          ansible.builtin.import_tasks: tasks/unlock.yml
          when: staged is undefined

- name: Start and verify, one lane at a time
  hosts: "{{ in_turn | flatten or 'pending' }}"
  gather_facts: false
  serial: "{{ in_turn | map('length') or 1 }}"
  max_fail_percentage: 0
  vars:
    changing: "{{ groups.pending | default([]) }}"
    # --syntax-check and --list-hosts have no hostvars.
    in_turn: "{{ dict(changing | zip(changing | map('extract', hostvars | default({}), 'plan'))) | batches }}"
  tasks:
    - name: The changed lanes answer, or the previous release is back
      when: not ansible_check_mode
      block:
        - name: The release is started
          ansible.builtin.import_tasks: tasks/start.yml

        - name: The hosts that carry a lane together have all started, or all go back
          ansible.builtin.import_tasks: tasks/together.yml
          when: plan.tied | length > 0
      rescue:
        - name: The previous release is back
          ansible.builtin.import_tasks: tasks/restore.yml

- name: Route to the verified lanes, then retire the dropped ones
  hosts: pending
  gather_facts: false
  any_errors_fatal: true
  tasks:
    # Each task ends on every host before the next begins, so no lane retires while a peer still routes to it.
    - name: The rollout is finished
      block:
        - name: Every peer that the host forwards to answers it
          lobes_host: {step: links, dir: "{{ plan.dir }}", release: "{{ release }}", present: "{{ present }}"}

        - name: The routes are final
          ansible.builtin.import_tasks: tasks/finish.yml
      always:
        - name: The lock is given back
          ansible.builtin.import_tasks: tasks/unlock.yml

- name: Account for the hosts that took no part
  hosts: pending:settled
  gather_facts: false
  vars:
    outside: "{{ groups.lobes | difference(present + absent + planned.resting) }}"
  tasks:
    - name: Unreachable hosts are named
      ansible.builtin.debug:
        msg: "Left out, and still as they were: {{ absent | join(', ') }}."
      when: absent | length > 0 and inventory_hostname == ansible_play_hosts[0]

    - name: A host that has left is forgotten, once no host accepts a key that it holds
      lobes_members: {forget: "{{ planned.harmless }}"}
      when: planned.harmless | length > 0 and (absent + outside) | length == 0 and inventory_hostname == ansible_play_hosts[0]

    - name: Stale catalogs are named
      ansible.builtin.debug:
        msg: >-
          What this host offers, or its keys, change, which leaves the catalogs of {{ outside | join(', ') }} stale.
          Deploy to them too.
      when: outside | length > 0 and (plan.offers != plan.offered or plan.rekeyed)
