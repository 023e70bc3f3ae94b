package main

import (
	"context"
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

// plainName matches the name of a folder that may be made. Every form of address and connection string has other
// characters, so none is taken for a path, printed, or left on the disk with its password.
var plainName = regexp.MustCompile(`^[\pL\pM\pN ._+~()-]+$`)

func openFolder(path string, create bool) (fleet.Store, error) {
	path, err := expandHome(path)
	if err != nil {
		return nil, fmt.Errorf("the store: %w; give the whole path, such as /var/lib/breakers", err)
	}
	for _, name := range missingFolders(path) {
		if strings.HasPrefix(name, "$") {
			return nil, errors.New("the store has a variable that no shell has expanded: give its value, such as ~/breakers")
		}
		if !plainName.MatchString(name) {
			return nil, fmt.Errorf("the store is no folder: give %s (a folder with punctuation in its name must exist)", storeForms)
		}
	}
	return &lazyStore{open: func(context.Context) (fleet.Store, error) {
		if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) && !create {
			return nil, fmt.Errorf("the folder %s does not exist (check the path, or make it with --create)", conceal(path))
		}
		return filestore.New(path)
	}}, nil
}

// missingFolders returns the names of the folders that would have to be made for path.
func missingFolders(path string) (names []string) {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Stat(path); err == nil {
			break
		}
		names = append(names, filepath.Base(path))
	}
	return names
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
