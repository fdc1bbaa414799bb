---
# The demo: small models on this machine's CPU, with no Docker, GPU or root.
lobes:
  hosts:
    local:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
      lobes_card: cpu
      lobes_audio: true
      lobes_runtime: native
      lobes_dir: ~/.local/share/lobes-demo
      lobes_boot: false
