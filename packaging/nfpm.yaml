# The .deb. scripts/dist runs nfpm from the top of the checkout, and sets the variables.
name: sledmesh
arch: ${ARCH}
version: ${VERSION}
section: net
maintainer: The sledmesh maintainers
homepage: https://github.com/sledmesh/sledmesh
license: Apache-2.0
description: |
  replicated event log that tells LLM sessions what is new
  sledd logs a machine's pipeline events and replicates those of its cluster,
  gateway offers one view of them all, and sledctl calls either.
  sledhook is the hook that coding agents run.
depends: [passwd]
recommends: [ca-certificates]
contents:
  - {src: "${PROGRAMS}/sledd", dst: /usr/bin/sledd, expand: true}
  - {src: sledd, dst: /usr/bin/gateway, type: symlink}
  - {src: "${PROGRAMS}/sledctl", dst: /usr/bin/sledctl, expand: true}
  - {src: "${PROGRAMS}/sledhook", dst: /usr/bin/sledhook, expand: true}
  - {src: packaging/systemd/*.service, dst: /usr/lib/systemd/system/, file_info: {mode: 0644}}
  # These may come to hold invites and API keys. systemd reads them as root.
  - {src: packaging/systemd/sledd.env, dst: /etc/sledmesh/sledd.env, type: config|noreplace, file_info: {mode: 0600}}
  - {src: packaging/systemd/gateway.env, dst: /etc/sledmesh/gateway.env, type: config|noreplace, file_info: {mode: 0600}}
  - {src: packaging/completions/sledctl.bash, dst: /usr/share/bash-completion/completions/sledctl, file_info: {mode: 0644}}
  - {src: packaging/completions/sledctl.zsh, dst: /usr/share/zsh/vendor-completions/_sledctl, file_info: {mode: 0644}}
  - {src: packaging/completions/sledctl.fish, dst: /usr/share/fish/vendor_completions.d/sledctl.fish, file_info: {mode: 0644}}
  - {src: LICENSE, dst: /usr/share/doc/sledmesh/copyright, file_info: {mode: 0644}}
  - {src: docs/*.md, dst: /usr/share/doc/sledmesh/, file_info: {mode: 0644}}
scripts:
  postinstall: packaging/debian/postinst
  preremove: packaging/debian/prerm
  postremove: packaging/debian/postrm
