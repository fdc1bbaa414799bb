---
- name: Deploy lobes
  import_playbook: playbooks/site.yml
