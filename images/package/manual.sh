#!/usr/bin/env bash
# Prints the man page. Its commands and options are what the program's own --help says.
#
# usage: manual.sh CORDON
set -euo pipefail

cordon=${1:?usage: manual.sh CORDON}

# Turns a command's help into roff. Options are the indented lines that start with a dash.
describe() {
    "$cordon" "$@" --help | sed -E '
        s/\\/\\e/g
        /^$/ { s/.*/.PP/; b }
        s/^(usage:| +) (cordon .*)/\\fB\2\\fR\n.br/
        s/^ +((-[a-z], )?--[a-z-]+)( [^ ]+)? +(.*)/.TP\n\\fB\1\\fI\3\\fR\n\\\&\4/
        s/-/\\-/g'
}

echo ".TH CORDON 1 \"\" \"$("$cordon" --version)\""
cat <<'END'
.nh
.ad l
.SH NAME
cordon \- run agents and untrusted commands in KVM microVMs
.SH SYNOPSIS
.B cordon
.IR COMMAND " [" OPTIONS "] [" ARGUMENTS ]
.SH DESCRIPTION
Cordon runs a command in a virtual machine of its own, a sandbox.
The guest sees the current directory at /workspace, and no network or secrets unless they are
granted.
Its changes go to a branch, and reach the directory only through
.BR "cordon apply" .
A running sandbox can be saved, rolled back and forked.
.SH EXAMPLES
.nf
cordon run \-\- make test
cordon create \-\-name agent \-\-allow pypi \-\-deny\-path .env
cordon fork agent \-n 3 \-\-name try
cordon diff try\-2 && cordon apply try\-2
.fi
.SH COMMANDS
END

"$cordon" --help | grep '^  ' | cut -c 3-18 | while read -ra words; do
    echo ".SS ${words[*]}"
    describe "${words[@]}"
done

cat <<'END'
.SH EXIT STATUS
.B run
and
.B exec
exit with the command's own status, or 128+N after signal N; with 124 after a time-out, 125 if
Cordon failed, 126 if the command is not executable, and 127 if it was not found.
The others exit with 0, 1 for a failure, or 2 for bad usage.
.SH ENVIRONMENT
.TP
.B CORDON_HOME
The state directory; by default cordon under $XDG_STATE_HOME or ~/.local/state.
.TP
.B CORDON_ACCEL
The default for \-\-accel.
.SH FILES
.TP
.I cordon.yaml
A project's policy, which can loosen only after
.BR "cordon trust" .
.TP
.I ~/.config/cordon/policy.yaml
The user's policy.
.TP
.I /etc/cordon/policy.yaml
The organisation's ceiling over all policies.
.SH SEE ALSO
The manual, which starts at share/doc/cordon/README.md under the installation's prefix.
END
