package collect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

var urlStart = regexp.MustCompile(`^[A-Za-z][\w+.-]*://`)

// IsURL tells a page to scrape from a file.
func IsURL(source string) bool { return urlStart.MatchString(source) }

type page struct {
	role    unit.Role
	address *url.URL
}

func (c *collector) metrics(ctx context.Context) error {
	var pages []page
	for _, role := range unit.Roles() {
		var scrapes []*metrics.Scrape
		for _, source := range *c.Metrics.Of(role) {
			var err error
			if IsURL(source) {
				pages = append(pages, page{role: role})
				pages[len(pages)-1].address, err = c.parseURL(source)
			} else {
				err = c.read(source, func(name string, content io.Reader) error {
					scrape, err := metrics.Parse(name, content)
					scrapes = append(scrapes, scrape)
					return err
				})
			}
			if err != nil {
				return err
			}
		}
		if c.Interval > 0 && len(scrapes) > 1 {
			c.addReadings(role, c.Interval, scrapes...)
			continue
		}
		for _, scrape := range scrapes {
			c.addReadings(role, 0, scrape)
		}
	}
	return c.scrapeTwice(ctx, pages)
}

func (c *collector) addReadings(role unit.Role, interval time.Duration, scrapes ...*metrics.Scrape) {
	side := c.facts.Workers.Of(role)
	side.Metrics = append(side.Metrics, metrics.Read(scrapes, interval, &c.redactor)...)
}

// parseURL never repeats the URL in an error, since it may hold a password.
func (c *collector) parseURL(source string) (*url.URL, error) {
	address, err := url.Parse(source)
	if err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, finding.WithHint(errors.New("a metrics URL is not a valid http or https address"), "it looks like http://HOST:8000/metrics")
	}
	password, _ := address.User.Password()
	c.redactor.Learn(cmp.Or(password, address.User.Username()))
	for _, values := range address.Query() {
		c.redactor.Learn(values[0])
	}
	if address.Path == "" {
		address.Path = "/metrics"
	}
	return address, nil
}

func (c *collector) scrapeTwice(ctx context.Context, pages []page) error {
	if len(pages) == 0 {
		return nil
	}
	interval := cmp.Or(c.Interval, ScrapeInterval)
	c.Progress(fmt.Sprintf("waiting %s for a second scrape", interval))
	readings := make([][]metrics.Reading, len(pages))
	group, ctx := errgroup.WithContext(ctx)
	for i, p := range pages {
		group.Go(func() (err error) {
			readings[i], err = metrics.Watch(ctx, "", []metrics.Page{metrics.PageAt(p.address)}, interval, &c.redactor)
			return err
		})
	}
	err := group.Wait()
	for i, p := range pages {
		side := c.facts.Workers.Of(p.role)
		side.Metrics = append(side.Metrics, readings[i]...)
	}
	return err
}
