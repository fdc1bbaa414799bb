---
# `make test-mesh` runs this. The hosts are containers, each with systemd, SSH and a Docker of its own.
prerun: false

ansible:
  env:
    ANSIBLE_CONFIG: ${MOLECULE_PROJECT_DIRECTORY}/ansible.cfg
  playbooks:
    converge: ../../site.yml

# This verifier is pytest. The checks ask the gateways, so they do without the testinfra plugin and its options.
verifier:
  name: testinfra
  directory: deployed
  options: {connection: false, ansible-inventory: false, verbose: true}

scenario:
  create_sequence: [create]
  converge_sequence: [create, converge]
  destroy_sequence: [destroy]
  test_sequence: [destroy, create, verify bare, converge, idempotence, verify, destroy]
