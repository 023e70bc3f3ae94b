// Package docs checks the manual against the code.
package docs

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	repository = os.DirFS("..")

	goBlock     = regexp.MustCompile("(?s)```go\n(.*?)```")
	anyBlock    = regexp.MustCompile("(?s)```.*?```|`[^`\n]*`")
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

// files returns the text of each file whose name ends in ext, by path.
func files(t *testing.T, ext string) map[string]string {
	if _, err := fs.Stat(repository, "bench/go.mod"); err != nil {
		t.Skip("the nested modules are missing, as in the module cache")
	}
	texts := map[string]string{}
	err := fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err == nil && path.Ext(name) == ext {
			var text []byte
			text, err = fs.ReadFile(repository, name)
			texts[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		}
		return err
	})
	if err != nil || len(texts) == 0 {
		t.Fatalf("found %d %s files: %v", len(texts), ext, err)
	}
	return texts
}

func TestEverySnippetIsCompiledCode(t *testing.T) {
	squeeze := func(code string) string { return strings.Join(strings.Fields(code), " ") }
	var sources []string
	for _, code := range files(t, ".go") {
		sources = append(sources, squeeze(code))
	}
	for page, text := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			snippet := squeeze(block[1])
			if !slices.ContainsFunc(sources, func(code string) bool { return strings.Contains(code, snippet) }) {
				t.Errorf("%s: no Go file has this:\n%s", page, block[1])
			}
		}
	}
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	pages := files(t, ".md")
	for page, text := range pages {
		for _, l := range link.FindAllStringSubmatch(anyBlock.ReplaceAllString(text, ""), -1) {
			target, anchor := page, l[2]
			if l[1] != "" {
				target = path.Join(path.Dir(page), l[1])
			}
			_, err := fs.Stat(repository, target)
			hasAnchor := slices.ContainsFunc(heading.FindAllStringSubmatch(pages[target], -1), func(h []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-") == anchor
			})
			if err != nil || anchor != "" && !hasAnchor {
				t.Errorf("%s: the link %s is broken", page, l[0][1:])
			}
		}
	}
}
