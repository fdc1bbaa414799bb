---
render_templates: "{{ playbook_dir }}/../templates"
