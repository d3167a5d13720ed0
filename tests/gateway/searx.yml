# A searx whose one source is a row made up in memory, so that it never leaves the machine.
general: { debug: false, instance_name: test }
search: { safe_search: 0, autocomplete: "", default_lang: en, ban_time_on_fail: 5, max_ban_time_on_fail: 5 }
server: { port: PORT, bind_address: 127.0.0.1, secret_key: test, base_url: false, image_proxy: false }
ui:
  static_path: /usr/share/python3-searx/static
  templates_path: /usr/share/python3-searx/templates
  default_theme: oscar
outgoing: { request_timeout: 8.0 }
locales: { en: English }
doi_resolvers: { none: "" }
default_doi_resolver: none
engines:
  - name: pages
    engine: sqlite
    shortcut: p
    database: ":memory:"
    query_str: >-
      select 'https://kilns.example/firing' as url, 'Firing a kiln' as title, 'You asked: ' || :query as content
