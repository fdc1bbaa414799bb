---
- name: The SSH user's name is known
  ansible.builtin.command: id -un
  register: docker_user
  check_mode: false
  changed_when: false

- name: The SSH user is in the docker group
  become: true
  ansible.builtin.user:
    name: "{{ docker_user.stdout }}"
    groups: [docker]
    append: true
  # In a dry run the group of a Docker that is still to be installed does not exist.
  when: not (ansible_check_mode and docker_answer.rc == 2)

- name: The next task logs in afresh, with its new group
  ansible.builtin.meta: reset_connection
