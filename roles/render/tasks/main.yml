---
- name: The service file describes the gateway and each lane
  ansible.builtin.template:
    src: "{{ render_templates }}/{{ render_services.file }}.j2"
    dest: "{{ render_into }}/{{ render_services.file }}"
    lstrip_blocks: true
    mode: "0644"
  vars:
    project: "{{ render_services.project }}"
    services: "{{ render_services.services }}"
    hf_cache: "{{ render_services.hf_cache }}"
    root: "{{ render_services.root }}"
    container_cache: "{{ render_services.container_cache }}"
    container_port: "{{ render_services.container_port }}"
  diff: false  # the comparison has shown how it differs from the live one
  when: render_services | length > 0

- name: The catalog names the host's lanes and its peers
  ansible.builtin.template:
    src: "{{ render_templates }}/catalog.json.j2"
    dest: "{{ render_into }}/catalog.json"
    mode: "0644"
  vars:
    catalog: "{{ render_catalog }}"
  diff: false
  when: render_catalog | length > 0
