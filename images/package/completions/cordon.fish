function __cordon_complete
    set -l words (commandline -opc)
    set -l partial (commandline -ct)
    set -l candidates (cordon complete -- $words[2..] "$partial" 2>/dev/null)
    if set -q candidates[1]
        printf '%s\n' $candidates
    else
        __fish_complete_path "$partial"
    end
end

complete -c cordon -f -a '(__cordon_complete)'
