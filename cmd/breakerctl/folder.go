package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/circuitbreaker/circuitbreaker/fleet"
	"github.com/circuitbreaker/circuitbreaker/fleet/filestore"
)

// addressLike matches a server's address whose scheme was forgotten or mistyped.
var addressLike = regexp.MustCompile(`(?i):.*@|^[^/]*@|:\d+(/\d*)?$|\?|^(rediss?|postgres(ql)?|unix)[+:]|(^|\s)(host|dbname|password)=`)

func openFolder(path string, create bool) (fleet.Store, error) {
	path, err := expandHome(path)
	if err != nil {
		return nil, usagef("the store: %w; give the whole path, such as /var/lib/breakers", err)
	}
	_, err = os.Stat(path)
	switch {
	case err != nil && addressLike.MatchString(path):
		return nil, usagef("the store is no folder: give %s", storeForms)
	case err != nil && strings.HasPrefix(path, "$"):
		return nil, usagef("the store starts with a variable that no shell has expanded: give its value, such as ~/breakers")
	case errors.Is(err, fs.ErrNotExist) && !create:
		return nil, fmt.Errorf("the folder %s does not exist (check the path, or make it with --create)", conceal(path))
	}
	return filestore.New(path)
}

// expandHome reads ~ and ~user as a shell would. No shell does so after --store=, or in a crontab's variables.
func expandHome(path string) (string, error) {
	first, rest, _ := strings.Cut(filepath.ToSlash(path), "/")
	login, isHome := strings.CutPrefix(first, "~")
	if !isHome {
		return path, nil
	}
	if login == "" {
		home, err := os.UserHomeDir()
		return filepath.Join(home, rest), err
	}
	u, err := user.Lookup(login)
	if err != nil {
		return "", fmt.Errorf("the user %s is not known", conceal(login))
	}
	return filepath.Join(u.HomeDir, rest), nil
}
