"""The load: Locust users and their socket client. The only package that imports gevent."""
