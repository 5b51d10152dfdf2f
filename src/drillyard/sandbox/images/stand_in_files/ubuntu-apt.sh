#!/bin/sh
# apt and apt-get, which take Ubuntu's names for Debian's packages.
installs=
for word do
    shift
    if [ -n "$installs" ]; then
        case $word in
        [a-z0-9]*::* | */*) ;;
        [a-z0-9]*=[0-9]*)
            if ! apt-cache madison "${word%%=*}" | tr -d ' ' | cut -d'|' -f2 | grep -qxF "${word#*=}"; then
                echo "This stand-in for Ubuntu has no $word, and takes Debian's version." >&2
                word=${word%%=*}
            fi
            ;;
        esac
        case $word in
        @PYTHON@ | @PYTHON@-*) word=python3${word#@PYTHON@} ;;
        lib@PYTHON@) word=python3 ;;
        lib@PYTHON@-*) word=libpython3${word#lib@PYTHON@} ;;
        lib*t64) word=${word%t64} ;;
        libjpeg-turbo8 | libjpeg8) word=libjpeg62-turbo ;;
        libjpeg-turbo8-dev | libjpeg8-dev) word=libjpeg62-turbo-dev ;;
        chromium-browser) word=chromium ;;
        chromium-chromedriver) word=chromium-driver ;;
        firefox) word=firefox-esr ;;
        language-pack-*) word=locales-all ;;
        mkisofs) word=genisoimage ;;
        netcat) word=netcat-openbsd ;;
        mysql-server | mysql-client) word=default-$word ;;
        libmysqlclient-dev) word=default-$word ;;
        esac
    fi
    case $word in install | reinstall | remove | purge) installs=yes ;; esac
    set -- "$@" "$word"
done
exec "/usr/bin/${0##*/}" "$@"
