package metrics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
)

const fetchTimeout = 10 * time.Second

// A Page gives a new scrape at each call.
type Page func(context.Context) (*Scrape, error)

// PageAt is the page at a URL.
func PageAt(address *url.URL) Page {
	return func(ctx context.Context) (*Scrape, error) { return Fetch(ctx, address) }
}

// Watch scrapes the first of the pages that has an engine's metrics twice, interval apart. A source, if given, replaces the page's name.
func Watch(ctx context.Context, source string, pages []Page, interval time.Duration, r *redact.Redactor) ([]Reading, error) {
	var failure error
	for _, page := range pages {
		first, err := page(ctx)
		if failure = cmp.Or(failure, err); err != nil {
			continue
		}
		start := time.Now()
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(interval):
		}
		second, err := page(ctx)
		if err != nil {
			return nil, err
		}
		second.source = cmp.Or(source, second.source)
		return Read([]*Scrape{first, second}, time.Since(start), r), nil
	}
	return nil, cmp.Or(failure, errors.New("nothing shows the port on which it serves metrics"))
}

// Fetch scrapes a URL once. Errors name it without its credentials.
func Fetch(ctx context.Context, address *url.URL) (*Scrape, error) {
	name := redact.URL(address)
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, fmt.Errorf("%s is not a valid URL", name)
	}
	request.Header.Set("Accept", "text/plain")
	client := http.Client{CheckRedirect: func(next *http.Request, via []*http.Request) error {
		// vLLM sends /metrics on to /metrics/. Another host is not what the user named.
		if next.URL.Host != address.Host || len(via) > 3 {
			return errors.New("it redirects elsewhere")
		}
		return nil
	}}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		err = withURL.Err
	}
	if err != nil {
		return nil, fmt.Errorf("scraping %s: %w", name, err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, finding.WithHint(fmt.Errorf("scraping %s: status %d", name, response.StatusCode), howToScrape)
	}
	return Parse(name, response.Body)
}
