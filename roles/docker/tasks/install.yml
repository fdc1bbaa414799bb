---
- name: Docker comes from its makers' repository
  ansible.builtin.include_role:
    name: apt_vendor
  vars:
    apt_vendor_name: docker
    apt_vendor_url: https://download.docker.com/linux
    apt_vendor_key: gpg
    apt_vendor_component: stable
    apt_vendor_packages: [docker-ce, docker-ce-cli, containerd.io, docker-buildx-plugin, docker-compose-plugin]
