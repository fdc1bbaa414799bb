---
argument_specs:
  main:
    short_description: Install packages from a vendor's apt repository
    options:
      apt_vendor_name:
        description: Names the key's file and the source list.
        required: true
      apt_vendor_url:
        description: Holds one repository for each distribution, under its lower-case name.
        required: true
      apt_vendor_key:
        description: The armoured signing key's file in that repository. RELEASE stands for the code name, such as noble.
        required: true
      apt_vendor_component:
        description: The repository's component.
        required: true
      apt_vendor_packages:
        description: What to install.
        type: list
        elements: str
        required: true
