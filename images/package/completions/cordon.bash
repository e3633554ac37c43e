# shellcheck shell=bash
_cordon() {
    # COMP_WORDS is also split at = and :, which values such as K=V hold.
    local line=${COMP_LINE:0:COMP_POINT} words
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=("")
    mapfile -t COMPREPLY < <(cordon complete -- "${words[@]:1}" 2>/dev/null | cut -f 1)
}
complete -o default -F _cordon cordon
