package statuspage

import (
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"strings"
)

var (
	//go:embed page/page.html
	pageHTML string
	//go:embed page/page.css
	pageCSS string
	//go:embed page/words.js
	wordsJS string
	//go:embed page/show.js
	showJS string
	//go:embed page/refresh.js
	refreshJS string
)

// A page is the status page as one document. It holds no data: its script asks the same URL for the JSON.
type page struct {
	document string
	policy   string // lets it run its own script and style, and reach its own origin, and nothing else
}

func newPage() page {
	// A browser hashes the text with its line ends normalised, and a checkout may have changed them.
	css := strings.ReplaceAll(pageCSS, "\r\n", "\n")
	js := strings.ReplaceAll(wordsJS+showJS+refreshJS, "\r\n", "\n")
	return page{
		document: strings.NewReplacer("/*style*/", css, "/*script*/", js).Replace(pageHTML),
		policy: fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; connect-src 'self'; img-src data:; "+
			"base-uri 'none'; form-action 'none'", sourceHash(css), sourceHash(js)),
	}
}

func sourceHash(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

func (p page) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", p.policy)
	_, _ = io.WriteString(w, p.document) // it fails only if the client has gone
}
