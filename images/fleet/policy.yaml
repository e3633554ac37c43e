# The pool's policy. A container may deny the jail a layer, and then nothing should start.
# Add `namespaces` wherever the host allows them: docs/fleet.md says what that takes in a pod.
jail:
  require: [landlock, seccomp]
