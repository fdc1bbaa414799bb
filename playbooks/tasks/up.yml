---
- name: The lanes start from the release that the host runs
  ansible.builtin.set_fact:
    release: "{{ switched.results | selectattr('start') | map(attribute='release') | first }}"

- name: The lanes answer, or are stopped
  block:
    - name: They are started and verified
      ansible.builtin.import_role: {name: lanes}
  rescue:
    - name: The lane that failed is stopped
      lobes_host: {step: switch_back, dir: "{{ plan.dir }}"}

    - name: The run stops here
      ansible.builtin.fail:
        msg: The lane did not come up, and is stopped. Mend the cause, and run this again.
